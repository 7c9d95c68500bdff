import pytest

import ohrl

TAXI = ohrl.load_problem("taxi")


@pytest.mark.parametrize("problem", [TAXI, TAXI.flat()])
def test_the_exact_value_agrees_with_the_simulator_under_any_rules(problem):
    policy = ohrl.fit(ohrl.collect(problem, 1500, sampler="flat"), untried="zero")
    simulated = ohrl.evaluate(policy, TAXI, episodes=150)
    margin = simulated.high - simulated.low + 1e-6
    assert ohrl.Yardstick(TAXI)(policy).value == pytest.approx(simulated.value, abs=margin)


def test_a_state_in_which_the_policy_can_do_nothing_is_not_worth_zero():
    stuck = TAXI.flat().replace(allow=dict.fromkeys(TAXI.actions, "row + col < 8"))
    policy = ohrl.fit(ohrl.collect(stuck, 1, sampler="flat"))
    with pytest.raises(
        ohrl.InputError, match=r"no action is allowed in the state \(row = 4, col = 4"
    ):
        ohrl.Yardstick(TAXI)(policy)


def test_a_function_has_an_exact_value_too():
    found = ohrl.Yardstick(TAXI)(lambda state: "north")
    assert (found.value, found.wandering) == pytest.approx((-1 / (1 - TAXI.gamma),) * 2)
    with pytest.raises(ohrl.InputError, match="takes a Policy or a function"):
        ohrl.Yardstick(TAXI)("north")
