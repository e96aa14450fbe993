from support import SAMPLES, run


def test_the_sample_has_a_default_report():
    assert "matmul_grad dygraph" in run("summarize", SAMPLES / "run.pb").out
