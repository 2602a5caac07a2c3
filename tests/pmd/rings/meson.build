sources = []
on_kernel = false
foreach family : get_option('drivers')
    if fs.is_file(family + '_test.cpp')
        sources += family + '_test.cpp'
        on_kernel = on_kernel or family not in ['mlx5', 'verbs']
    endif
endforeach
if sources.length() == 0
    subdir_done()
endif

sources += 'rig.cpp'
if sources != ['verbs_test.cpp', 'rig.cpp'] # which has no ring
    sources += ['ring_end_test.cpp', 'stream_test.cpp', 'unknown_qp_test.cpp']
endif
if 'mlx5' in get_option('drivers')
    sources += 'mlx5_rig.cpp'
endif
wraps = []
if on_kernel
    sources += 'kernel.cpp'
    foreach call : ['socket', 'open64', '__open64_2', 'write', 'mmap64', 'munmap']
        wraps += '-Wl,--wrap=' + call
    endforeach
endif

# An emulator is slowest at calls, of which unoptimised code is mostly made.
options = meson.is_cross_build() ? ['optimization=1'] : test_options
test('rings',
     executable('rings-test', sources, dependencies: [rdmadev_internals, gtest_main], link_args: wraps,
                override_options: options),
     env: test_env, suite: 'unit', timeout: 600)
