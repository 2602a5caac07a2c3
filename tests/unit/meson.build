# A process starts the EAL only once, so each of these is a program of its own.
memory_test = executable('rdmadev-memory-test', 'memory_test.cpp', '../conformance/main.cpp',
                         include_directories: '../conformance', dependencies: [rdmadev, fmt, gtest, gmock],
                         override_options: test_options)
test('memory', memory_test, env: test_env, suite: 'unit', timeout: 300)
foreach layer : ['runtime', 'c']
    test(layer, executable(layer + '-test', layer + '_test.cpp', dependencies: [rdmadev_internals, gtest_main, gmock],
                           override_options: test_options),
         env: test_env, suite: 'unit', timeout: 300)
endforeach

if 'common' in library_parts and not meson.is_cross_build()
    test('ordering', pytest, args: pytest_args + ['--junitxml', results / 'ordering.xml', files('test_ordering.py')],
         env: test_env, suite: 'unit', timeout: 300)
endif
