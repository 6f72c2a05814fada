regrad_test(core regrad_api)
