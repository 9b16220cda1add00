from websockets.sync.client import connect as open_socket

from tests.support.agent import http_client
from tests.support.instance import unique


def new_user(lens, **rights):
    made = lens.post("/users", name=unique("user"), **rights)
    browser = http_client(base_url=lens.url)
    browser.get(made["link"].removesuffix("?confirm"))
    return made["id"], browser


def socket_for(lens, browser, page):
    cookie = {"Cookie": f"tasklens_session={browser.cookies['tasklens_session']}"}
    return open_socket(f"ws://127.0.0.1:{lens.port}/ws/?page={page}", origin=lens.url, additional_headers=cookie)
