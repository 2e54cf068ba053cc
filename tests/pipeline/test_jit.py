from hotset.pipeline import jit, preprocess


def test_compiling_is_announced_once():
    told = []
    with jit.announcing(told.append):
        double = jit.inlined(lambda number: 2 * number)
        assert (double(2), double(0.5)) == (4, 1)
    with jit.announcing(told.append):
        double(3)
    assert len(told) == 1


def test_a_run_announces_it(log, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("hotset.pipeline.commands.preprocess.screen", lambda *_: jit.inlined(lambda: 0)())
    preprocess(log, tmp_path / "out", progress=True)
    assert capsys.readouterr().err.count("Compiling kernels") == 1
