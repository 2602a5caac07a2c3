# Each fuzzer is a `harness` that defines LLVMFuzzerTestOneInput, and any of:
#   tested   sources that are compiled with it
#   parts    names in `fuzz_parts`, each instrumented once for all fuzzers
#   plain    static libraries of the ordinary build, for whatever else it calls
#   link     further options for the linker
fuzz_parts = library_parts
fuzz_sources = {'channel': {'harness': 'channel.cpp', 'tested': files('../../lib/channel/protocol.cpp')}}
if 'nvmf' in get_option('apps')
    fuzz_sources += {'nvmf-capsule': {'harness': 'nvmf_capsule.cpp', 'tested': nvmf_protocol}}
endif
if 'shm' in library_parts
    foreach name : ['rings', 'handshake']
        fuzz_sources += {'shm-' + name: {'harness': 'shm_@0@.cpp'.format(name), 'parts': ['shm', 'cm', 'rdmadev'],
                                         'plain': objects}}
    endforeach
endif
if 'verbs' in library_parts and 'sim' in get_option('apps')
    fuzz_parts += {'rdma_cm': files('../../drivers/common/cm/channel.cpp', '../../drivers/common/cm/connection.cpp',
                                    '../../drivers/common/cm/connector.cpp')}
    fuzz_sources += {'rdma-cm': {'harness': 'rdma_cm.cpp', 'parts': ['rdma_cm', 'cm', 'rdmadev'], 'plain': objects,
                                 'link': '-Wl,--wrap=write'}}
endif
if 'testpmd' in get_option('apps')
    readers = files('../../apps/common/text.cpp')
    foreach name : ['capture_file', 'command_text', 'commands', 'plan', 'protocol', 'settings', 'shell']
        readers += files('../../apps/testpmd' / name + '.cpp')
    endforeach
    fuzz_parts += {'testpmd': readers}
    of_testpmd = {'parts': ['testpmd'], 'plain': [testpmd_console, data_path, apps_common_library] + objects,
                  'link': ['-lpcap', '-ledit']}
    foreach name : ['commands', 'capture']
        fuzz_sources += {'testpmd-' + name: of_testpmd + {'harness': 'testpmd_@0@.cpp'.format(name)}}
    endforeach
    if 'shm' in library_parts
        fuzz_sources += {'greetings': of_testpmd + {'harness': 'greetings.cpp',
                                                    'tested': files('../../apps/gateway/hello.cpp')}}
    endif
endif

clang = find_program('clang++', required: false)
ccache = find_program('ccache', required: false)
fuzzers = []
if clang.found()
    packages = ['libdpdk', 'fmt', 'hwloc'] + ('common' in library_parts ? ['libibverbs'] : [])
    packages += 'mlx5' in library_parts ? ['libmlx5'] : []
    sanitize = ['-fsanitize=fuzzer,address,undefined', '-fno-sanitize-recover=all']
    compile = (ccache.found() ? [ccache] : []) + [
        clang, '-c', '-std=c++20', '-gline-tables-only', sanitize, '-w', '-D_GLIBCXX_ASSERTIONS', checking_argument,
        '-DRDMADEV_VERSION="@0@"'.format(meson.project_version()),
        run_command('pkg-config', '--cflags', packages, check: true).stdout().split(),
        '-I@SOURCE_ROOT@/apps', '-I@SOURCE_ROOT@/lib', '-I@SOURCE_ROOT@/drivers', '-I@SOURCE_ROOT@/tests',
        '-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@']
    foreach part : library_parts.keys()
        compile += '-I@SOURCE_ROOT@/lib' / part / 'include'
    endforeach
    # The first definition wins, and that is the instrumented one.
    link = ['-Wl,--allow-multiple-definition,--as-needed',
            run_command('pkg-config', '--libs', packages, check: true).stdout().split()]

    # Parts are large, and compile several times faster without the optimiser.
    units = {}
    foreach name, fuzzer : fuzz_sources
        tested = fuzzer.get('tested', [])
        units += {name: {'sources': tested + files(fuzzer['harness']), 'level': tested.length() > 0 ? '-O1' : '-O0'}}
        foreach part : fuzzer.get('parts', [])
            units += {'part-' + part: {'sources': fuzz_parts[part], 'level': '-O0'}}
        endforeach
    endforeach
    instrumented = {}
    foreach name, unit : units
        as_one_unit = []
        foreach source : unit['sources']
            as_one_unit += ['-include', source]
        endforeach
        instrumented += {name: custom_target(output: name + '.o', depfile: name + '.d', build_by_default: false,
                                             command: [compile, unit['level'], as_one_unit, files('unit.cpp')])}
    endforeach

    foreach name, fuzzer : fuzz_sources
        inputs = [instrumented[name]]
        foreach part : fuzzer.get('parts', [])
            inputs += instrumented['part-' + part]
        endforeach
        fuzzers += custom_target('fuzz-' + name, input: inputs + fuzzer.get('plain', []), output: 'fuzz-' + name,
            command: [clang, sanitize, '-Wl,--start-group', '@INPUT@', '-Wl,--end-group', link, fuzzer.get('link', []),
                      '-o', '@OUTPUT@'],
            build_by_default: false)
    endforeach
endif

if fuzz_sources.keys().length() > 0
    fuzz_env = test_env
    fuzz_env.prepend('PATH', meson.current_build_dir())
    test('fuzz', pytest, args: pytest_args + ['--junitxml', results / 'fuzz.xml', meson.current_source_dir()],
         depends: fuzzers + ('sim' in get_option('apps') ? [sim, sim_library] : []),
         env: fuzz_env, suite: 'faults', timeout: 900)
endif
