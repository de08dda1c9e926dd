from dnntool.cli.main import main

main()
