"""The top of a sample in which `torch.cuda` is mocked. `gpu` is the mock's state."""

FAKE_CUDA = """
    class gpu:
        initialised = dead = False

    def synchronize(index=None):
        log("synchronize")
        if gpu.dead:
            raise RuntimeError("CUDA error: device-side assert triggered")

    torch.cuda.is_initialized = lambda: gpu.initialised
    torch.cuda.synchronize = synchronize
"""
