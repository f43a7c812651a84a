//! What operators use: the stock interceptors, and the manual's recipes.

mod documents;
mod fault;
mod host;
mod propagate;
mod recipes;
mod tiers;
