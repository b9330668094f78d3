"""Functions with loops and branches, as anyone would write them. Each takes one array."""

import dataclasses
import itertools
import math

import numpy as np

CASES = {}
SCALE = np.linspace(1, 2, 24)


def case(*shape):
    def register(function):
        CASES[function.__name__] = function, shape
        return function

    return register


@case(24)
def a_sum_that_starts_as_a_python_number(x):
    total = 0
    for value in x.astype(np.float32):
        total += value * value
    return total


@case(24, 24)
def a_triangular_solve(a):
    x = np.zeros(len(a))
    for i in range(len(a)):
        x[i] = (1 - a[i, :i] @ x[:i]) / (a[i, i] + 9)
    return x


@case(12, 12)
def nested_loops_that_write_the_argument(a):
    for i in range(11, 0, -1):
        for j in range(i - 1, 12, 2):
            a[i, j] += a[i - 1, j - 1] * a[j, i:].sum()


@case(24)
def slices_whose_bounds_are_data(x):
    ends = np.sort((abs(x) * 9).astype(np.uint32))
    return [x[ends[0] : ends[-1]].sum(), sum_rows(x, ends)]


def sum_rows(values, ends):
    sums = np.empty(len(ends) - 1)
    for i in range(len(sums)):
        sums[i] = values[ends[i] : ends[i + 1]].sum()
        for k in range(ends[i], min(ends[i + 1], 24)):
            sums[i] -= 2 * values[k]
    return sums


@case(24)
def enumerate_zip_and_reversed(x):
    y = np.zeros(24)
    for i, (a, b) in enumerate(zip(reversed(x), SCALE[1:], strict=False), start=1):
        y[i] = y[i - 1] + a * b
    for i in reversed(range(2, 24, 3)):
        y[-i] *= i
    return y, i


@case(6, 5)
def a_product_of_ranges(a):
    for i, j in itertools.product(range(1, 6), range(5)):
        a[i, j] += a[i - 1, j]
    for place in np.ndindex(a.shape):
        a[place] *= place[0] - place[1]


@case(24)
def newtons_method(x):
    root, steps = np.ones_like(x), 0
    while np.abs(root * root - abs(x)).max() > 1e-9 and steps < 100:
        root = (root + abs(x) / root) / 2
        steps += 1
    return root, steps


@case(24)
def break_continue_and_else(x):
    total = x[0] * 0
    for i in range(len(x)):
        if x[i] < 0:
            continue
        if x[i] > 1.8:
            break
        total += x[i]
    else:
        total = -total
    return total, i


@case(24)
def a_return_from_nested_loops(x):
    for i in range(24):
        for j in range(i):
            if abs(x[i] - x[j]) < 0.005:
                return i, j
    return -1, -1


@case(24)
def an_endless_loop_that_returns(x):
    for step in itertools.count():
        x *= 0.5
        while True:
            if x[0] > 0:
                break
            x[0] += 0.3
        if abs(x[1:]).max() < 0.01:
            return step
    raise AssertionError("the count has ended")


def clipped(value):
    if value < -1:
        return -1.0
    if value > 1:
        return 1.0
    return value


@case(24)
def branches_in_a_helper(x):
    for i in range(24):
        x[i] = clipped(x[i]) if i % 3 and not -0.2 < x[i] <= 0.2 else max(x[i], 0, x[i - 1])


@case(24)
def and_and_or_give_their_operands(x):
    n = int(x[0])
    return n or 7, n and n + 1, bool(x[0] > 0 or x[1] > 0), x[2] if x[3] > 0 else x[4]


@case(24)
def a_test_that_guards_an_index(x):
    for i in range(1, 24):
        j, value = i, x[i]
        while j > 0 and x[j - 1] > value:
            x[j] = x[j - 1]
            j -= 1
        x[j] = value


@case(24)
def a_best_that_starts_as_none(x):
    best = where = None
    for i, value in enumerate(x):
        if best is None or value > best:
            best, where = value, i
    return best, where


@case(24)
def a_number_that_becomes_an_array(x):
    total = 0
    for k in range(300):
        total = total + np.sin(k * x) / (k + 1)
    return total


@case(24)
def arrays_that_swap(x):
    old, new = x[:12].copy(), np.zeros(12)
    first = old
    for _ in range(41 + int(x[0] > 0)):
        new[1:-1] = (old[:-2] + old[2:]) / 2
        old, new = new, old
    first[3] = 5
    return old, new


@case(24)
def a_variable_that_may_be_the_argument(x):
    y = x
    while y.sum() > 0:
        y = y - 1
    y[0] = 9
    z = x if x[1] > 0 else y.copy()
    z += 1
    return y + z


@case(24)
def an_argument_that_is_written_and_then_rebound(x):
    for _ in range(200):
        x += 0.01
        x = np.cos(x)
    return x


@case(24, 3)
def a_view_that_is_kept_from_step_to_step(a):
    previous = a[0]
    for row in a[1:]:
        row += previous * row.sum()
        previous = row
    return previous.sum()


@case(24)
def overlapping_views(x):
    front, back = x[:-3], x[3:]
    for i in range(1, 21):
        back[:i] += front[:i][::-1] / 4
        front[i] = back[i - 1]


@case(24)
def a_table_that_numpy_fills_first(x):
    counts = np.zeros(4, int)
    for i in range(24):
        counts[0] += 1
        if x[i] > 0:
            counts[1 + int(x[i] > 1)] += 1
    return counts


@dataclasses.dataclass
class Particle:
    position: np.ndarray
    time: float = 0.0

    def advance(self, dt):
        self.position = self.position - dt * self.position.sum()
        self.time += dt


@case(24)
def state_in_objects_and_containers(x):
    particle, seen, pair = Particle(x), {"top": -math.inf}, (x[0], x[1])
    while particle.time < 2 and particle.position[0] < 5:
        particle.advance(0.01)
        seen["top"] = max(seen["top"], particle.position[0])
        pair = pair[1], pair[0] + particle.time
    return particle, seen, pair


@case(24)
def a_closure_that_counts(x):
    calls = 0

    def halved(value):
        nonlocal calls
        calls += 1
        return value / 2

    while abs(x).max() > 0.01:
        x = halved(x)
    return calls


@case(24)
def a_mask_in_a_loop(x):
    means = np.zeros(20)
    for i in range(20):
        inside = (x > i / 10 - 1) & (x < i / 10)
        x[inside] *= 1.01
        means[i] = x[inside].sum()
    return means


@case(24)
def bits_of_a_python_integer(x):
    code = 0xFFFF
    for byte in (x * 40).astype(np.int8):
        for bit in range(8):
            code = (code >> 1) ^ 0xA001 if (code ^ int(byte >> bit)) & 1 else code >> 1
    return code


@case(24)
def slices_whose_step_is_traced(x):
    for i in range(2, 24):
        if i in (3, 7) or int(x[i]) not in range(2):
            x[i * i :: i] += x[20::-i].sum() + x[: -i : int(x[i]) or 5].sum() / 9


@case(24)
def a_loop_over_a_selection(x):
    for i in np.nonzero(x > 0.5)[0]:
        x[i] += x[i - 1]


@case(24)
def selections_that_shrink_together(x):
    at, z, steps = np.arange(24), x / 3, np.zeros(24, int)
    for step in range(40):
        if not len(z):
            break
        z = z * z + x[at]
        is_gone = abs(z) > 2
        steps[at[is_gone]] = step + 1
        is_left = ~is_gone
        z, at = z[is_left], at[is_left]
    return steps


@case(24)
def masks_that_start_equal(x):
    a = b = x > 0
    for i in range(100):
        a, b = a & (x * i < 9), b ^ a
    return a, b


@case(24)
def a_break_among_objects(x):
    layers = [{"gain": 1.0}, {"gain": 2.0}, {"gain": 3.0}]
    for i, layer in enumerate(layers):
        if x[i] < -0.2:
            break
        layer["gain"] *= 2
    return layers


@case(24)
def a_view_that_a_branch_chooses(x):
    half = x[:12] if x[0] > 0 else x[12:]
    half += 1
    y = x if x[1] > 0 else x.copy()
    if x[2] > 0:
        y += 1
    else:
        x += 2
    return y + x


@case(24)
def views_that_move_and_shrink(x):
    window, rest, back, i = x[:2], x, x[::-1], 0
    while window.sum() < 1.5 and i < 20:
        i += 1
        window, rest, back = x[i : i + 2], rest[1:], back[2:]
        window[0] += rest.mean() / 9 + back.sum() / 9
    window[:] = 0
    return rest.sum()


@case(24)
def a_write_after_a_swap_in_a_branch(x):
    u, v = x, -x
    if x[0] > 0:
        if x[1] > 0:
            u, v = v, u
        x += 1
    return u - 2 * v


@case(24)
def a_walrus_in_the_test(x):
    while (size := abs(x).sum()) > 1:
        x /= 1.5
    return size


@case(24)
def a_jump_out_of_a_with(x):
    for value in x:
        with np.errstate(all="ignore"):
            if value > 1.5:
                break
        x[0] += value
    return x[0]


@case(24)
def stores_at_the_positions_that_leave_a_shrinking_selection(x):
    steps, last, places, x = np.zeros((4, 6)), np.zeros(24), np.arange(24), abs(x) + 0.01
    for i in range(40):
        x = x * 1.3
        is_done = x > 4
        steps[places[is_done] // 6, places[is_done] % 6] = i
        np.add.at(last, places[is_done], x[is_done])
        x, places = x[~is_done], places[~is_done]
    return steps, last


@case(6, 7)
def a_centre_of_mass_by_ndenumerate(a):
    moment = 0.0
    for (i, j), value in np.ndenumerate(a):
        if value > 0:
            moment += (i + 10 * j) * value
    return moment
