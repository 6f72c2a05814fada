regrad_test(core regrad_session)
