from . import ops


class Net:
    def __call__(self, value):
        from .late import ONE

        return ops.twice(value) + ONE
