# What the programs share. None of it is on a data path, and CLI11 compiles three times faster without the optimiser.
apps_common_library = static_library('apps_common',
    'device_facts.cpp', 'idler.cpp', 'isolation.cpp', 'launcher.cpp', 'limits.cpp', 'local_address.cpp', 'options.cpp',
    'program.cpp', 'text.cpp',
    include_directories: include_directories('..'),
    dependencies: [rdmadev, rdmadev_support, fmt, dependency('CLI11', include_type: 'system')],
    override_options: ['optimization=0'])
apps_common = declare_dependency(link_with: apps_common_library, include_directories: include_directories('..'),
                                 dependencies: [rdmadev, fmt, dependency('nlohmann_json', include_type: 'system')])
