import json

import pytest

from support.markets import deliveries, switchback


def test_a_look_before_the_last_day_is_sequential_and_has_a_path():
    rows = deliveries(effect=1)
    ended, running = (switchback(days=days).analyze(rows) for days in (7, 14))
    (final,), (peek,) = ended.effects, running.effects
    assert (ended.sequential, running.sequential, final.path) == (False, True, ())
    assert peek.estimate == pytest.approx(final.estimate)
    assert peek.ci_low < final.ci_low
    assert "50% of the way" in str(running)
    assert json.dumps(ended.to_dict())
    assert peek.p_value > final.p_value
    assert peek.path[-1].ci_low == pytest.approx(peek.ci_low)
    (fourth,) = switchback(days=14).analyze(rows.query("window < 48")).effects
    assert str(peek.path[3].date) == "2026-05-07"
    assert peek.path[3].estimate == pytest.approx(fourth.estimate, rel=1e-3)
    # The two intervals come from different redraws of the schedule, far out in their tail.
    assert peek.path[3].ci_low == pytest.approx(fourth.ci_low, abs=fourth.std_error / 3)
