"""Problems with explicit features, solved without ever forming K."""
