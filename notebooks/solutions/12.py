from common.device import dsl, tma
from ladder.step10.store import send_when_ready
from ladder.step12.store import PipelinedStore


class OneBarrier(PipelinedStore):
    def before_writing(self, cta, warp):
        pass

    @dsl.jit
    def after_writing(self, cta, warp, box):
        # Warp 0 frees the *next* buffer before this box's barrier, which then says both things.
        # This box is not in flight yet, so one store fewer may be.
        if warp == 0:
            tma.wait_stores_read(cta.roles.geometry.store_stages - 2)
        send_when_ready(cta, warp, box)


solution = OneBarrier()
