"""Works out from the ranks' logs what happened in a test. No process is touched here."""
