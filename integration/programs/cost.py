"""What a kernel costs, for comparing it with ld.lld's."""

from dataclasses import dataclass

from interpreter import Device

# By GPU: the VGPRs of one SIMD lane, their allocation granule, and the most waves.
REGISTER_FILES = {"gfx942": (512, 8, 8), "gfx1100": (1536, 24, 16)}
# An open kernel and its callees are compiled apart, which moves a few instructions.
TOLERANCE = 1.03


@dataclass(frozen=True)
class Cost:
    waves: int
    vgprs: int
    # With a dynamic stack, LTO's figure leaves out what calls through pointers need.
    scratch: int | None
    calls: int
    instructions: int

    @classmethod
    def of(cls, device: Device, name: str) -> "Cost":
        """The device has just run the kernel."""
        kernel, vgprs = device.kernel(name), device.metadata[name][".vgpr_count"]
        registers, granule, most_waves = REGISTER_FILES[device.gpu]
        waves = min(most_waves, registers // (-(-max(vgprs, 1) // granule) * granule))
        scratch = None if kernel.dynamic_stack else kernel.scratch
        return cls(waves, vgprs, scratch, device.executed["s_swappc_b64"], device.executed.total())

    def is_worse_than(self, other: "Cost") -> bool:
        more_scratch = other.scratch is not None and (self.scratch is None or self.scratch > other.scratch)
        more_work = self.calls > other.calls or self.instructions > other.instructions * TOLERANCE
        return self.waves < other.waves or self.vgprs > other.vgprs or more_scratch or more_work
