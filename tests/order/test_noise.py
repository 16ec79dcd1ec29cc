import itertools
import math

import numpy as np
import pytest
from scipy.special import ndtr

from firstspike.order import (
    Neurons,
    Noise,
    OrderCode,
    all_orders,
    error_rate,
    find_code,
    first_spike,
    fit_neuron,
    kendall_distance,
    learn_locally,
    navigate,
    place,
    send,
    sensitivity,
    simulate_error_rate,
    solve,
)

TARGET = [1, 2, 0, 3, 5, 4]


@pytest.mark.parametrize("jitter", [0.05, 0.2, 1])
def test_two_neurons_under_jitter_have_a_closed_form(jitter):
    solution = navigate([0, 1], start_times=[1, 1.25])
    assert error_rate(solution, Noise(jitter)) == pytest.approx(ndtr(-0.25 / jitter / math.sqrt(2)), rel=1e-3)


@pytest.mark.parametrize(
    "noise",
    [
        Noise(0.05),
        Noise(current=0.05),
        Noise(tau=0.05),
        Noise(threshold=0.3),
        Noise(0.03, 0.02, 0.04, 0.01, 0.03),
    ],
)
def test_formula_and_simulation_agree(noise):
    solution = navigate(TARGET, neurons=Neurons.mismatched(6))
    rate, trials = error_rate(solution, noise), 200_000
    assert 0.01 < rate < 1
    assert abs(simulate_error_rate(solution, noise, trials) - rate) < 4 * math.sqrt(
        rate * (1 - rate) / trials
    )


def test_coupled_neurons_are_simulated_and_have_no_formula():
    solution = navigate(TARGET, "coupling")
    assert simulate_error_rate(solution, Noise(), 10) == 0
    assert 0 < simulate_error_rate(solution, Noise(current=0.03), 1000) < 1
    with pytest.raises(ValueError, match="simulate_error_rate"):
        error_rate(solution, Noise(0.1))


def test_placement_survives_three_percent_current_noise():
    noise = Noise(current=0.03)
    placed = place(TARGET, noise)
    assert simulate_error_rate(placed, noise, 200_000) < 0.001 < error_rate(solve(TARGET), noise)


@pytest.mark.parametrize(("distance", "words"), [(2, 360), (3, 104), (4, 64), (5, 26), (15, 2)])
def test_codes_are_large_and_correct_their_errors(distance, words):
    code = find_code(6, distance)
    assert len(code) >= words
    assert (
        kendall_distance(*np.swapaxes(list(itertools.combinations(code.words, 2)), 0, 1)).min()
        == code.distance
        >= distance
    )
    sent = code.encode(np.arange(len(code)))
    message, nearby = np.nonzero(kendall_distance(sent[:, None], all_orders(6)) <= (distance - 1) // 2)
    assert np.array_equal(code.decode(all_orders(6)[nearby]), message)


def test_decoding_times_copes_with_ties_and_silence():
    code = OrderCode([[0, 1, 2], [2, 1, 0]])
    assert code.decode_times([[1, 1, 2], [math.inf, math.inf, 1]]).tolist() == [0, 1]
    with pytest.raises(ValueError, match="from 0 to 1"):
        code.encode([-1])
    with pytest.raises(ValueError, match="twice"):
        OrderCode([[0, 1], [0, 1]])


@pytest.mark.parametrize("data", [b"", b"\0" * 500, np.random.default_rng(0).bytes(30_000)], ids=len)
def test_bytes_arrive_whole(data):
    result = send(data, Noise(0.15))
    assert result.received == data
    if len(data) > 10_000:
        assert result.states_used == 720
        assert result.symbol_errors >= result.repeats > 0
        assert 0 < result.bits_per_symbol < result.capacity < math.log2(720)


def test_heavy_noise_needs_a_code():
    with pytest.raises(ValueError, match="find_code"):
        send(b"spikes", Noise(0.35))
    assert send(b"spikes", Noise(0.35), code=find_code(6, 5, steps=1000)).received == b"spikes"


@pytest.mark.parametrize(("second", "ampere"), [(1, 1), (1e-2, 1e-10)])
def test_a_fit_finds_tau_and_the_rheobase_in_any_unit(second, ampere):
    currents = ampere * np.repeat([0.5, 1.7, 3.5], 300)
    clean = first_spike(currents, 1.3 * second, 2.4, 2 / ampere).numpy()
    exact = fit_neuron(currents[::300], clean[::300])
    assert (exact.tau / second, exact.rheobase / ampere) == pytest.approx((1.3, 1.2))
    fit = fit_neuron(currents, clean + np.random.default_rng(0).normal(0, 0.01 * second, 900))
    assert abs(fit.tau / second - 1.3) < 4 * fit.tau_error / second < 0.02 * 1.3
    assert abs(fit.rheobase / ampere - 1.2) < 4 * fit.rheobase_error / ampere < 0.02 * 1.2


def test_no_more_can_be_known():
    matrix = sensitivity(np.linspace(1.5, 9, 20), 1.3, 2.4, 2)
    assert np.linalg.matrix_rank(matrix) == 2
    assert matrix[:, 1] == pytest.approx(-matrix[:, 2])
    with pytest.raises(ValueError, match="two different"):
        fit_neuron([2, 2, 0.5], [0.7, 0.71, math.inf])
    with pytest.raises(ValueError, match="no leak"):
        fit_neuron([2, 4], [1, 0.6])


def test_the_local_rule_reaches_every_target():
    result = learn_locally(all_orders(6), jitter=0.02, neurons=Neurons.mismatched(6))
    times = first_spike(result.current, result.tau, result.threshold, result.resistance).numpy()
    assert np.diff(np.take_along_axis(times, all_orders(6), 1)).min() >= 0.1
