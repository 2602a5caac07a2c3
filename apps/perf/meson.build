perf_dependencies = [apps_common, dependency('libibverbs', include_type: 'system'),
                     dependency('librdmacm', include_type: 'system'), dependency('dl')]

perf_data_path = static_library('perf_data_path',
    'cost/ours.cpp', 'cost/probe.cpp', 'cost/stock.cpp', 'cost/workload.cpp', 'traffic/crew.cpp', 'traffic/lanes.cpp',
    'traffic/our_queues.cpp', 'traffic/queues.cpp', 'traffic/verbs_queues.cpp',
    dependencies: perf_dependencies)

# The rest is for the console, and compiles much faster without the optimiser.
perf_console = static_library('perf_console',
    'child.cpp', 'commands.cpp', 'cost/callgrind.cpp', 'cost/command.cpp', 'cost/report.cpp', 'output.cpp',
    'traffic/command.cpp', 'traffic/control.cpp', 'traffic/end.cpp', 'traffic/machine.cpp', 'traffic/meeting.cpp',
    'traffic/plan.cpp', 'traffic/report.cpp', 'traffic/rounds.cpp', 'verbs/objects.cpp',
    dependencies: perf_dependencies, override_options: ['optimization=0'])
perf = executable('rdmadev-perf', 'main.cpp', link_with: [perf_console, perf_data_path],
                  dependencies: perf_dependencies, override_options: ['optimization=0'],
                  install: true, install_rpath: installed_library_path)

# One file that runs from the build tree and when installed. Debian's matplotlib is for Debian's own Python.
python = find_program('/usr/bin/python3', 'python3')
bench_sources = []
foreach module : ['__init__', 'cli', 'compare', 'errors', 'machine', 'plots', 'results', 'runner', 'sweep']
    bench_sources += files('bench/rdmadev_bench' / module + '.py')
endforeach
bench = custom_target('rdmadev-bench', output: 'rdmadev-bench', depend_files: bench_sources,
    command: [python, '-m', 'zipapp', meson.current_source_dir() / 'bench', '--main', 'rdmadev_bench.cli:main',
              '--python', python.full_path(), '--output', '@OUTPUT@'],
    install: true, install_dir: get_option('bindir'), install_mode: 'rwxr-xr-x')
