from widthtune.cli import main

main()
