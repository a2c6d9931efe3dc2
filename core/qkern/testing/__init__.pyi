from .conformance import CHECKS as CHECKS
from .conformance import ConformanceError as ConformanceError
from .conformance import check_backend as check_backend
from .reference import simulate as simulate
