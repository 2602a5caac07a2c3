# This is a program for users too, so it is built without the other tests if -Dapps names it.
conformance_report = declare_dependency(
    link_with: static_library(
        'conformance_report', 'report/facts.cpp', 'report/privacy.cpp', 'report/run.cpp',
        '../../apps/common/device_facts.cpp', '../../apps/common/isolation.cpp',
        include_directories: '../../apps', dependencies: [rdmadev, fmt, dependency('gtest', include_type: 'system')],
        override_options: ['optimization=0']),
    compile_args: '-DWITH_REPORT', dependencies: [rdmadev, dependency('gtest', include_type: 'system')])

conformance = executable(
    'rdmadev-conformance',
    files('allocations.cpp', 'audit.cpp', 'fixture.cpp', 'main.cpp',
          'capture_test.cpp', 'closing_test.cpp', 'concurrency_test.cpp', 'connection_test.cpp', 'fault_test.cpp',
          'message_test.cpp', 'queue_test.cpp', 'random_test.cpp', 'setup_test.cpp', 'sleep_test.cpp',
          'transfer_test.cpp', 'transport_test.cpp'),
    cpp_args: get_option('b_sanitize') in ['none', 'undefined'] ? [] : ['-DSANITIZER_OWNS_THE_HEAP'],
    dependencies: conformance_report, override_options: ['optimization=0'],
    install: 'conformance' in get_option('apps'), install_rpath: installed_library_path)

if get_option('tests') and 'shm' in get_option('drivers')
    test('conformance-shm', conformance, env: test_env, suite: 'conformance', timeout: 600)

    report_env = test_env
    report_env.set('RDMADEV_BUILD', meson.project_build_root())
    test('conformance-report', pytest,
         args: pytest_args + ['--junitxml', results / 'conformance-report.xml', files('report/test_report.py')],
         depends: [conformance, executable('report-outcomes', 'main.cpp', 'report/outcomes_test.cpp',
                                           dependencies: conformance_report, override_options: test_options)],
         env: report_env, suite: 'apps', timeout: 900)

    # 100 QPs on one SRQ, and 10,000 in turn on one CQ.
    test('conformance-shm-at-scale', conformance, env: test_env, suite: 'unit', timeout: 600,
         args: ['--scale', '250', '--gtest_filter=SharedReceives.ServeManyQueues*:Objects.ACqTakesQueues*',
                '--gtest_output=xml:' + results / 'conformance-at-scale.xml'])
endif
