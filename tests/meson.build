gtest = dependency('gtest', include_type: 'system')
gtest_main = dependency('gtest_main', include_type: 'system')
gmock = dependency('gmock', include_type: 'system')
pytest = find_program('pytest-3')

# Tests are not timed, and compile three times faster without the optimiser.
test_options = ['optimization=0']

# Each test leaves a JUnit file here, for tools/tally.py to count.
results = meson.project_build_root() / 'results'
test_env = environment({'GTEST_OUTPUT': 'xml:' + results + '/', 'PYTHONDONTWRITEBYTECODE': '1'})
test_env.prepend('PYTHONPATH', meson.current_source_dir() / 'common')
foreach app : get_option('apps')
    test_env.prepend('PATH', meson.project_build_root() / 'apps' / app)
endforeach
pytest_args = ['-q', '-rs', '-p', 'no:cacheprovider']

subdir('unit')
subdir('conformance')
subdir('channel')
subdir('apps')
subdir('core')
subdir('soak')
subdir('pmd')
if meson.is_cross_build() # the rest need programs that run without an emulator
    subdir_done()
endif
subdir('guest')
if 'nvmf' in get_option('apps')
    subdir('nvmf')
endif
if 'gateway' in get_option('apps')
    subdir('gateway')
endif
if 'doctor' in get_option('apps')
    subdir('doctor')
endif
subdir('faults')
subdir('fuzz')
if 'perf' in get_option('apps')
    subdir('perf')
endif
if 'sim' in get_option('apps')
    subdir('sim')
endif
subdir('package')
