import torch
from torchtestkit import LOW_PRECISION, register_device, skip, tolerance, xfail


def register():
    import torch_npu  # Gives torch the type "npu", and the module torch.npu.

    register_device(
        "npu",
        dtypes=[LOW_PRECISION, torch.float32, torch.int64, torch.bool],
        tolerances={torch.float16: {"atol": 1e-3, "rtol": 1e-2}},
        backend="hccl",
        rules={
            "TestFft.*": skip("has no FFT"),
            "*.test_conv*": [tolerance(atol=1e-2), xfail("overflows", dtype=torch.float16)],
        },
    )
