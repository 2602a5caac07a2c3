stream = executable('rdmadev-stream',
                    'stream/main.cpp', 'stream/ours.cpp', 'stream/player.cpp', 'stream/stock.cpp',
                    dependencies: [rdmadev, fmt, dependency('libibverbs', include_type: 'system'),
                                   dependency('librdmacm', include_type: 'system')],
                    override_options: test_options)

subdir('rings')

if 'mlx5' in get_option('drivers') and 'sim' in get_option('apps')
    executable('mlx5-test', 'mlx5/model_test.cpp', dependencies: [rdmadev_internals, gtest_main, gmock],
               override_options: test_options)
endif

foreach family : ['ipath', 'pvrdma', 'model']
    if family in get_option('drivers') or (family == 'model' and 'sim' in get_option('apps'))
        executable('rdmadev-@0@-test'.format(family), family + '_test.cpp',
                   '../conformance/audit.cpp', '../conformance/fixture.cpp', '../conformance/main.cpp',
                   include_directories: '../conformance', dependencies: [rdmadev, gtest],
                   override_options: test_options)
    endif
endforeach

pmd_env = test_env
pmd_env.set('RDMADEV_BUILD', meson.project_build_root())

# A test for each family, so that they run side by side.
foreach family : get_option('drivers')
    if 'sim' in get_option('apps') and fs.is_file('families' / family + '.py')
        test('pmd-' + family, pytest,
             args: pytest_args + ['--junitxml', results / 'pmd-' + family + '.xml', meson.current_source_dir(),
                                  '--family', family],
             env: pmd_env, depends: [sim, sim_library, conformance, channel_test, memory_test, soak, stream],
             suite: 'sim', timeout: 1800)
    endif
endforeach
