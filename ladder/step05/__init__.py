"""Tell both caches that the kernel will never read C."""

from ladder import step04
from ladder.step05.store import store_streaming

STEP = step04.STEP.but(title="Cache hints", store=store_streaming).of_folder(__name__)
