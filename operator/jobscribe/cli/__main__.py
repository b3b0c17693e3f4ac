from jobscribe.cli.main import main

main()
