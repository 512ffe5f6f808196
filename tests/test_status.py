from tailrace.status import Status, combine


def test_parts_add_up_and_the_worst_state_and_the_latest_error_stand():
    parts = [
        Status(state="RUNNING", records_in=2, lag_seconds=3.0, error="old", error_time_ms=1),
        Status(state="RESTORING", records_in=5, lag_seconds=1.0, error="new", error_time_ms=2),
    ]
    assert combine(parts) == Status(
        state="RESTORING", records_in=7, lag_seconds=3.0, error="new", error_time_ms=2
    )


def test_the_least_watermark_stands_with_its_holder():
    parts = [
        Status(),
        Status(watermark_ms=9, watermark_held_by="orders[0]"),
        Status(watermark_ms=0),
        Status(watermark_ms=0, watermark_held_by="orders[2]"),
    ]
    assert combine(parts) == Status(watermark_ms=0, watermark_held_by="orders[2]")
    assert combine(parts[:1]) == Status()
