# Debian's RapidCheck has no pkg-config file.
rapidcheck = compiler.find_library('rapidcheck', has_headers: 'rapidcheck.h')

# Unlike other tests, this part is optimised: a soak is worth as much as the requests that it gets through.
soak_rig = static_library('soak_rig', 'lender.cpp', 'reference.cpp', 'peer.cpp', 'layout.cpp', 'rig.cpp', 'plan.cpp',
                          '../conformance/audit.cpp',
                          include_directories: '../conformance', dependencies: [rdmadev, fmt],
                          override_options: ['optimization=2'])
soak = executable('rdmadev-soak', 'main.cpp', include_directories: '../conformance', link_with: soak_rig,
                  dependencies: [rdmadev, fmt, rapidcheck], override_options: test_options)

if 'shm' in get_option('drivers')
    test('soak-shm', soak, args: ['--plans', '20'], env: test_env, suite: 'unit', timeout: 600)
endif
