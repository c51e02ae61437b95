//! Microbenchmarks of the hot paths. They are all in `benches/`, and call the product's own code.
