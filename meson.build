project('rdmadev', 'cpp',
        version: '1.0.0',
        license: 'BSD-3-Clause',
        meson_version: '>= 1.0',
        # Most of a file's compile time goes to the standard headers, so each target is one translation unit.
        default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=2', 'unity=on', 'unity_size=64',
                          'pkgconfig.relocatable=true'])

compiler = meson.get_compiler('cpp')
checking_argument = '-DRDMADEV_CHECKING=@0@'.format(get_option('checking').to_int())
add_project_arguments('-Wshadow', '-Wconversion', '-Wno-sign-conversion', '-Wno-missing-field-initializers',
                      '-DRDMADEV_VERSION="@0@"'.format(meson.project_version()),
                      checking_argument,
                      language: 'cpp')

threads = dependency('threads')
fmt = dependency('fmt', include_type: 'system')
dpdk = dependency('libdpdk', version: '>= 22.11', include_type: 'system')

# Each folder of lib/ and drivers/ adds to `library_sources`, and becomes a part of the one library.
library_parts = {}
library_dependencies = [dpdk, fmt, threads]
public_includes = []
subdir('lib')
subdir('drivers')

private_includes = include_directories('lib', 'drivers')
objects = []
# A subproject would take these from its parent.
unity = meson.is_subproject() ? ['unity=on', 'unity_size=64'] : []
parts = {}
foreach part, sources : library_parts
    objects += static_library('part_' + part, sources,
                              include_directories: [public_includes, private_includes],
                              dependencies: library_dependencies,
                              gnu_symbol_visibility: 'inlineshidden', override_options: unity)
    parts += {part: objects[-1]}
endforeach
# A minor release may grow a struct, which only a recompiled program knows of.
release = meson.project_version().split('.')
shared = shared_library('rdmadev', link_whole: objects, dependencies: library_dependencies,
                        version: meson.project_version(), soversion: release[0] + '.' + release[1], install: true)

rdmadev = declare_dependency(link_with: shared, include_directories: public_includes, dependencies: [dpdk, threads])
meson.override_dependency('rdmadev', rdmadev)
import('pkgconfig').generate(name: 'rdmadev', description: 'Polled-mode framework for RDMA NICs',
                             libraries: ['-L${libdir}', '-lrdmadev'], requires: ['libdpdk'])

# What the programs must say as the library does, and which it does not export.
rdmadev_support = declare_dependency(link_with: parts['support'], include_directories: include_directories('lib'))

# For tests of what the library does not export.
rdmadev_internals = declare_dependency(link_with: objects, include_directories: [public_includes, private_includes],
                                       dependencies: library_dependencies)

# So that an installed program finds the library under any prefix.
installed_library_path = '$ORIGIN'
foreach part : get_option('bindir').split('/')
    installed_library_path = installed_library_path / '..'
endforeach
installed_library_path = installed_library_path / get_option('libdir')

# A project that embeds rdmadev wants the library alone.
if not meson.is_subproject()
    subdir('apps')
    subdir('benchmarks')
    if get_option('tests')
        subdir('tests')
    elif 'conformance' in get_option('apps')
        subdir('tests/conformance')
    endif
endif
