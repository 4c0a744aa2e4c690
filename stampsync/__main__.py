from stampsync.cli import main

main()
