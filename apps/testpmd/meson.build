data_path = static_library('testpmd_data_path',
    'flow.cpp', 'forwarder.cpp', 'generator.cpp', 'initiator.cpp', 'responder.cpp', 'run.cpp', 'touch.cpp',
    'worker.cpp',
    dependencies: apps_common)

# The rest is for the console, and compiles much faster without the optimiser.
testpmd_console = static_library('testpmd_console',
    'capture_file.cpp', 'command_text.cpp', 'commands.cpp', 'demonstration.cpp', 'display.cpp', 'end.cpp',
    'json_report.cpp', 'line_editor.cpp', 'meeting.cpp', 'plan.cpp', 'protocol.cpp', 'session.cpp', 'settings.cpp',
    'shell.cpp',
    link_with: data_path,
    dependencies: [apps_common, dependency('libedit', include_type: 'system'),
                   dependency('libpcap', include_type: 'system')],
    override_options: ['optimization=0'])
testpmd = executable('rdmadev-testpmd', 'main.cpp', link_with: testpmd_console, dependencies: apps_common,
    override_options: ['optimization=0'], install: true, install_rpath: installed_library_path)
