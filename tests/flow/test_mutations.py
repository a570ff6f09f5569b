from mutations import internal_failures


def test_damaged_programs_cause_no_internal_failure():
    assert internal_failures(range(60)) == []
