"""The UI gives no all-clear on what it could not judge."""

from dnntool.trace.read.follow import LogFeed
from tests.tui.driving import HEADER, opened, piloted, relu, sample


@piloted
async def test_a_log_without_calls_has_nothing_to_judge(log_of):
    async with opened(log_of(HEADER)) as user:
        for key in "16":
            await user.press(key)
            assert "Nothing to judge" in user.sees and "Nothing to fix" not in user.sees


@piloted
async def test_a_run_that_ended_early_is_not_faster(log_of):
    async with opened(sample("resnet50_f32_nchw"), other=LogFeed([str(log_of(relu(1)))])) as user:
        assert "cannot be compared" in user.sees and "less time" not in user.sees
