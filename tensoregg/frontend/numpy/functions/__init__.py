"""What each NumPy function means in terms. Importing a topic enters its functions in the table."""

from tensoregg.frontend.numpy.functions import (
    applying,
    counting,
    creation,
    elementwise,
    factorizations,
    indexing,
    joining,
    ordering,
    products,
    quantiles,
    reductions,
    signals,
    solving,
    special,
    statistics,
    views,
)

TOPICS = {
    "Elementwise": elementwise,
    "Reductions": reductions,
    "Statistics": statistics,
    "Quantiles": quantiles,
    "Sorting and searching": ordering,
    "Products and matrices": products,
    "Linear systems": solving,
    "Factorizations": factorizations,
    "Counting": counting,
    "Signals": signals,
    "Indexing": indexing,
    "Views": views,
    "Joining and padding": joining,
    "Making arrays": creation,
    "Applying functions": applying,
    "SciPy": special,
}
