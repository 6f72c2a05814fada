regrad_test(derivatives regrad_api)
