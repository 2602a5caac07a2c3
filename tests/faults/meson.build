# It replaces the allocator, as a sanitizer would.
if get_option('b_sanitize') != 'none'
    subdir_done()
endif

faults = executable('faults-test', 'census.cpp', 'injection.cpp', 'main.cpp', 'setup_test.cpp', 'kill_test.cpp',
                    'mbuf_setup_test.cpp',
                    dependencies: [rdmadev, gtest, dependency('dl')], export_dynamic: true,
                    override_options: test_options)

foreach driver : get_option('drivers')
    report = '--gtest_output=xml:' + results / 'faults-' + driver + '.xml'
    if driver == 'shm'
        test('faults-shm', faults, args: [report], suite: 'faults', timeout: 900)
    elif 'sim' in get_option('apps')
        # libmlx5 would keep pools of its own, which look like leaks.
        nic = driver == 'verbs' ? 'ipath' : driver
        test('faults-' + driver, sim,
             args: ['--nic', nic, '--', faults, '@0@_0,driver=@1@'.format(nic, driver), '32', report],
             depends: sim_library, suite: 'faults', timeout: 900)
    endif
endforeach
