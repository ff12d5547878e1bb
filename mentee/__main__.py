from mentee.cli.main import main

main()
