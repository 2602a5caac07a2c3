# The simulator is preloaded into programs that were built without sanitizers, so it never has them itself.
sim_flags = ['-fno-sanitize=all']
sim_library_dir = get_option('libdir') / 'rdmadev'
sim_from_bindir = ''
foreach part : get_option('bindir').split('/')
    sim_from_bindir += '../'
endforeach

sim_sources = files(
    'engine/base.cpp', 'engine/device.cpp', 'engine/engine.cpp', 'engine/eviction.cpp', 'engine/fabric.cpp',
    'engine/file.cpp', 'engine/memory.cpp', 'engine/objects.cpp', 'engine/queue_pair.cpp', 'engine/requester.cpp',
    'engine/responder.cpp', 'engine/run.cpp', 'engine/store_decoder.cpp',
    'kernel/commands.cpp', 'kernel/connection.cpp', 'kernel/netlink.cpp', 'kernel/rdma_cm.cpp', 'kernel/uverbs.cpp',
    'families.cpp',
)
sim_parts = {'engine': sim_sources}
foreach nic : ['mlx5', 'qelr', 'siw', 'pvrdma', 'ipath']
    sim_sources = []
    subdir(nic)
    sim_parts += {nic: sim_sources}
endforeach

# Only rdma-core's headers are used. The model is always optimised, since tests push millions of requests through it.
sim_settings = {
    'dependencies': [fmt, threads, dependency('dl'), dependency('libibverbs').partial_dependency(compile_args: true)],
    'gnu_symbol_visibility': 'inlineshidden',
    'override_options': ['optimization=2'],
    'link_args': sim_flags,
}
sim_model = []
foreach part, sources : sim_parts
    sim_model += static_library('sim_' + part, sources, cpp_args: sim_flags, pic: true, kwargs: sim_settings)
endforeach
sim_library = shared_module('rdmadev-sim', 'kernel/deferral.cpp', 'kernel/interpose.cpp', 'kernel/upsets.cpp',
                            cpp_args: sim_flags, link_with: sim_model, install: true, install_dir: sim_library_dir,
                            kwargs: sim_settings)
sim = executable('rdmadev-sim', 'main.cpp', 'sysfs.cpp', link_with: sim_model, link_depends: sim_library, install: true,
                 cpp_args: sim_flags + ['-DSIM_LIBRARY_FROM_BINDIR="@0@"'.format(sim_from_bindir + sim_library_dir)],
                 kwargs: sim_settings)
