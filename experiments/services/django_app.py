from django.conf import settings
from django.core.management import execute_from_command_line
from django.http import JsonResponse
from django.urls import path

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="example")
urlpatterns = [path("stock", lambda request: JsonResponse({"left": 3}))]
execute_from_command_line()
