from dnntool.capture.pytorch import schedule


def sampled(monkeypatch, seconds, cost=0.02, pause=0, key=lambda number: "Net"):
    """Returns the numbers of the steps that get a sample, if the steps take `seconds`."""
    clock, plan, numbers = [1.0], schedule.Schedule(), []
    monkeypatch.setattr(schedule, "now", lambda: clock[0])
    for number, length in enumerate(seconds, 1):
        plan.count(key(number))
        if plan.take(key(number)):
            numbers.append(number)
            plan.charge(key(number), length, cost)
        clock[0] += length
        plan.note_end(key(number))
        clock[0] += pause
    return numbers


def test_samples_thin_out_and_keep_to_their_share_of_the_time(monkeypatch):
    assert sampled(monkeypatch, [0.025] * 200) == [1, 3]
    assert sampled(monkeypatch, [2.0] * 200) == [1, 3, 12, 48, 192]
    assert len(sampled(monkeypatch, [0.036] * 100_000)) <= 8


def test_a_sample_of_a_step_that_was_still_cold_is_repeated_once(monkeypatch):
    assert sampled(monkeypatch, [0.5, 0.2, 0.1, 0.1, *[0.025] * 30, *[0.001] * 30]) == [1, 3, 6]


def test_pauses_between_steps_pay_for_no_sample(monkeypatch):
    assert sampled(monkeypatch, [0.025] * 200, pause=1) == [1, 3]


def test_pauses_between_steps_do_not_hide_a_cold_sample(monkeypatch):
    assert sampled(monkeypatch, [0.5, 0.2, 0.1, *[0.025] * 5], pause=0.2) == [1, 3, 5]


def test_a_new_name_for_each_step_does_not_unbound_the_samples(monkeypatch):
    assert len(sampled(monkeypatch, [1.0] * 5000, key=str)) <= 64
