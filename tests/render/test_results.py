"""What every result offers."""

import doctest
from dataclasses import replace

import pytest

import armwise

from support import gallery


@pytest.mark.parametrize(
    "name",
    [
        "Result",
        "FactorialResult",
        "Plan",
        "Simulation",
        "Forecast",
        "Policy",
        "Schedule",
        "Design",
        "Assignments",
    ],
)
def test_the_example_in_a_docstring_runs(name, monkeypatch):
    monkeypatch.chdir(gallery.EXAMPLES.parent)
    example = doctest.DocTestParser().get_doctest(getattr(armwise, name).__doc__, {}, name, None, 0)
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted
    assert not outcome.failed


def test_a_metric_names_its_effect():
    result = gallery.result("ab")
    effect = result.effects[1]
    assert result[effect.metric] is result[effect.metric, effect.arm] is effect
    assert effect.metric in result
    assert "spent" not in result
    with pytest.raises(KeyError, match=r'no metric "spent"\. Did you mean "spend"'):
        result["spent"]
    with pytest.raises(armwise.ArmwiseError, match='no effect for "other"'):
        result["spend", "other"]
    with pytest.raises(TypeError, match="not iterable"):
        list(result)


def test_among_several_arms_one_must_be_named():
    result = gallery.result("ab")
    first = result["spend"]
    named_like_a_method = replace(first, arm=first.method)
    result = replace(result, effects=(first, named_like_a_method))
    with pytest.raises(KeyError, match="Name one"):
        result["spend"]
    assert result["spend", first.method] is named_like_a_method


def test_methods_and_factors_name_effects_too():
    methods = gallery.result("switchback")
    first, last = methods.effects[0], methods.effects[-1]
    assert methods[first.metric] is methods[first.metric, first.arm] is first
    assert methods[last.metric, last.method] is methods[last.metric, last.arm, last.method] is last
    factorial = gallery.result("factorial")
    for effect in factorial.effects:
        assert factorial[effect.metric, effect.arm] is effect
        if effect.factor:
            assert factorial[effect.metric, effect.factor, effect.level] is effect


def test_a_design_without_wording_gets_a_table_and_a_page():
    result = replace(gallery.result("ab"), design="geo", wording=None, checks=(), verdict="Go on.")
    assert "geo test" in str(result).splitlines()[0]
    assert "95% interval" in str(result)
    page = result._repr_html_()
    assert all(part in page for part in ("geo test", "Go on.", "<table", "<svg"))
