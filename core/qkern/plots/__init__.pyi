from .circuit import plot_circuit as plot_circuit
from .circuit import plot_layout as plot_layout
from .learning import plot_decision_boundary as plot_decision_boundary
from .learning import plot_gram as plot_gram
from .learning import plot_spectrum as plot_spectrum
from .learning import plot_sweep as plot_sweep
from .runs import plot_histogram as plot_histogram
from .runs import plot_report as plot_report
