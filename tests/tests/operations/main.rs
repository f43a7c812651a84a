//! What operators use: the stock interceptors, and the manual's recipes.

mod fault;
mod propagate;
mod tiers;
