//! Who may call, and how trust is rotated.
