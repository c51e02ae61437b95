"""A program for `--token-command`: fetches a token from the issuer, and prints it."""

import argparse
import json
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("credentials", type=Path, help="a JSON file with the `url`, and the `form` to post there")
    parser.add_argument("--lifetime", action="store_true", help="print the token's seconds on a second line")
    arguments = parser.parse_args()
    request = json.loads(arguments.credentials.read_text())
    with build_opener(ProxyHandler({})).open(request["url"], urlencode(request["form"]).encode(), 30) as response:
        answer = json.load(response)
    print(answer["access_token"])
    if arguments.lifetime:
        print(answer["expires_in"])


if __name__ == "__main__":
    main()
