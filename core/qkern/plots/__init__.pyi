from .boundary import plot_decision_boundary as plot_decision_boundary
from .circuit import plot_circuit as plot_circuit
from .counts import plot_histogram as plot_histogram
from .layout import plot_layout as plot_layout
from .matrices import plot_gram as plot_gram
from .matrices import plot_spectrum as plot_spectrum
from .matrices import plot_sweep as plot_sweep
from .report import plot_report as plot_report
