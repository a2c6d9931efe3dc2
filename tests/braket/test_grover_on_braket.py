from support.intervals import check_smallest_kernels, check_smallest_searches


def test_kernels():
    check_smallest_kernels("braket:sv")


def test_searches():
    check_smallest_searches("braket:sv")
