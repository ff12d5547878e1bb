"""Every algorithm's updates on a GPU, as CUDA graphs, agree with its updates on a CPU."""

from tests.support.agreement import TOLERANCES, VARIANTS, cases, disagreement


@cases()
def test_updates_in_float32_agree_with_the_cpus(gpu, replays, record_property, variant, task):
    figure = disagreement(variant, task, gpu)
    record_property("float32", figure)
    assert figure <= TOLERANCES["float32"]
    # REINFORCE learns from whole episodes, so its batches have no fixed shape to capture.
    assert len(replays) > len(set(replays)) or variant == "reinforce"


# TRPO keeps to float32 unless it is told otherwise.
@cases(["images", "release-images"], [variant for variant in VARIANTS if variant != "trpo"])
def test_updates_in_bfloat16_stay_near_the_cpus_in_float32(gpu, record_property, variant, task):
    figure = disagreement(variant, task, gpu, "network.precision=bfloat16")
    record_property("bfloat16", figure)
    assert 0 < figure <= TOLERANCES["bfloat16"]
