"""Trying an import in a fork that is thrown away."""

import tempfile

from support.running import answer


def test_a_trial_that_dies_leaves_no_directory():
    code = """
        import tempfile
        from pjrt_bridge._launcher.template import trials
        def crash(report):
            report(tempfile.mkdtemp())
            os.kill(os.getpid(), 9)
        [[made]] = trials.run([crash], lambda: False)
        assert tempfile.tempdir is None, 'workers would inherit it'
        print((made.startswith(os.environ["TMPDIR"]), os.listdir(os.environ["TMPDIR"])))
    """
    with tempfile.TemporaryDirectory() as temp:
        assert answer(code, env={"TMPDIR": temp}) == (True, [])
