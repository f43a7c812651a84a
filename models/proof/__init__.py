"""An inductive proof of the protocols of core's cell and gate. `.ci/proof` runs it.

`cell.py` and `gate.py` each hold a model, its theorems and its invariant. The `.listing` beside
each quotes the Rust that it models, and names the step that stands for each line.

Memory is C++20's release and acquire, as views, without load buffering (that is, RC11):

- Every write to an atomic here is a read-modify-write. It reads the latest value, and continues
  the release sequence, so an atomic's view only grows.
- A Release adds the thread's view to the atomic's, and an Acquire adds the atomic's to the
  thread's. A mutex does both.
- A plain load may return any value that is no older than the thread's view allows.

A view holds only the facts that the theorems need. Whatever else orders two threads is left out,
which can only allow more runs.
"""
