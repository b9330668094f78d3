from tensoregg.profiling import KernelProfile, Profile, Roofline
from tensoregg.profiling.report import SHOWN_ROWS

ROOF = Roofline("avx2", 1, {"float32": 1e11}, {"memory": 1e10}, {})


def kernel(name, seconds):
    info = name, "map", ("add", "add", "exp"), "float32[8]", 8, 1
    return KernelProfile(*info, 1, seconds, 2 * seconds, 4e6, 10**6, seconds / 4, "memory")


def test_the_calls_of_one_function_are_added_up_and_the_slowest_comes_first():
    profile = Profile((kernel("a", 3e-3), kernel("b", 2e-3), kernel("b", 2e-3)), 5, ROOF)
    assert [(k.name, k.calls) for k in profile.slowest()] == [("b", 2), ("a", 1)]
    row = " ".join(repr(profile).splitlines()[3].split())
    assert row == "b 2 4 ms 57.1% 2.0 0.5 25% mem 8 ms float32[8] add*2 exp"


def test_a_long_table_is_cut_and_says_what_is_left():
    profile = Profile(tuple(kernel(f"k{i}", 1e-3) for i in range(SHOWN_ROWS + 2)), 5, ROOF)
    assert "and 2 more, 2 ms together" in repr(profile)
    assert f"k{SHOWN_ROWS + 1} " in profile.table()


def test_a_program_of_no_kernels_or_of_no_time_still_prints():
    assert "0 kernels" in repr(Profile((), 5, ROOF))
    assert "0 ns" in repr(Profile((kernel("hidden", 0.0),), 5, ROOF))
