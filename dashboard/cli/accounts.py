import click

from dashboard.cli.setup import demo_option, prepare_database, with_django


@click.group()
def token() -> None:
    """Tokens for the API."""


@token.command()
@click.argument("name")
@click.option("--role", type=click.Choice(["viewer", "operator", "admin"]), default="viewer", show_default=True)
@demo_option()
@with_django
def create(name: str, role: str) -> None:
    """Print a new token. It can't be shown again."""
    from dashboard.accounts.actors import COMMAND_LINE
    from dashboard.accounts.tokens import create_token
    from tasks_bridge.actions.gate import Role

    prepare_database()
    click.echo(create_token(COMMAND_LINE, name, Role(role)))


@click.command("sign-in-link")
@click.argument("username", default="admin")
@click.option("--url", default="http://127.0.0.1:8000", help="Where Tasklens is, unless TASKLENS_PUBLIC_URL says.")
@demo_option()
@with_django
def sign_in_link(username: str, url: str) -> None:
    """Print a link that signs a user in once, and lets them choose a new password."""
    from django.conf import settings

    from dashboard.accounts import links
    from dashboard.accounts.actors import COMMAND_LINE
    from dashboard.models import User

    prepare_database()
    links.admin_without_a_way_in()
    user = User.objects.filter(username__iexact=username, is_active=True).first()
    if user is None:
        raise click.ClickException(f"There is no user named {username}.")
    COMMAND_LINE.log("user.sign_in_link", target=user.username)
    click.echo((settings.PUBLIC_URL or url.rstrip("/")) + links.link_path(user))


COMMANDS = (token, sign_in_link)
